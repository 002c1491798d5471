from typing import Any

from robench.api.evaluation import result_of
from robench.run import scoring


def run_scoring(*arguments: Any, progress: bool) -> Any:
    return result_of(scoring.run_scoring(*arguments, progress))  # type: ignore[call-arg]
