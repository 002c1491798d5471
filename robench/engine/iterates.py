"""An attack run to its end where only the last iterate is wanted: no verdicts, queues or reads."""

from functools import partial
from typing import NamedTuple

import torch

from robench.attacks.base import Attack
from robench.engine.steps import Task
from robench.runtime.rows import Rows, choose
from robench.search.graphs import Graphs


class Walk(NamedTuple):
    job: Rows  # clean, label, eps and key, and perhaps target, soft or clean_logits
    own: Rows  # the attack's state, with its `point`
    notes: Rows

    @property
    def rows(self) -> Rows:
        return self.job | {"age": self.notes["age"]} | self.own


def takes_even_steps(attack: Attack) -> bool:
    return attack.steps > 0 and type(attack).steps_taken is Attack.steps_taken


def last_iterates(task: Task, job: Rows, graphs: Graphs | None, keep_breaks: bool) -> Rows:
    """Each row's `point`, whether it was `faulty`, and the last `logits` with what was `shown`.

    With `keep_breaks`, a last point that is no break gives way to the latest one that was.
    """
    attack, age = task.attack, torch.zeros_like(job["label"])
    own = attack.init(job | {"age": age})
    notes = {"age": age, "finite": age == 0, "steep": (age > 0) | (not attack.needs_gradient)}
    walk = Walk(job, own, notes | ({"hit": own["point"], "found": age > 0} if keep_breaks else {}))
    advance = partial(_stepped, task)
    for _ in range(attack.steps):
        before = walk
        if graphs:  # a graph takes the same columns at each step
            walk = graphs.run((attack, task.search), advance, _without_logits(walk))
        else:
            walk = advance(walk)
    rows, notes = walk.rows, walk.notes
    point = rows["point"]
    if keep_breaks:
        holds = task.seen(rows, task.search.look(attack, rows)).adversarial
        point = choose(notes["found"] & ~holds, notes["hit"], point)
    return {
        "point": point,
        "faulty": ~(notes["finite"] & notes["steep"]),
        "shown": attack.view(before.own["point"], before.rows),
        "logits": notes["logits"],
    }


def _without_logits(walk: Walk) -> Walk:
    return walk._replace(notes={name: one for name, one in walk.notes.items() if name != "logits"})


def _stepped(task: Task, walk: Walk) -> Walk:
    attack, rows, before = task.attack, walk.rows, walk.notes
    answer = (task.search.differentiate if attack.needs_gradient else task.search.look)(
        attack, rows
    )
    seen = task.seen(rows, answer)
    notes = {
        "age": before["age"] + 1,
        "finite": before["finite"] & answer["finite"],
        "steep": before["steep"] | answer.get("steep", before["steep"]),
        "logits": answer["logits"],
    }
    if "hit" in before:
        notes["hit"] = choose(seen.adversarial, rows["point"], before["hit"])
        notes["found"] = before["found"] | seen.adversarial
    return Walk(walk.job, walk.own | attack.step(rows, seen), notes)
