"""Any mixture of runs in one folder gives a report, and its worst case loses no break."""

import random

import numpy as np
import pytest
from made_up import model_of, put

from robench.report import load_runs, sheets, terminal_table
from robench.report.figures import report_figures
from robench.report.markup import latex_tables
from robench.report.methods import methods_tex, paragraphs
from robench.report.page import page
from robench.report.study import arrange
from robench.report.tables import appendix_tables, main_tables
from robench.store import Check

CHOICES = {
    "attack": ["fgsm", "pgd", "auto", "fmn", "square"],
    "n": [8, 20],
    "norm": ["linf", "linf", "l2"],
    "target": ["none", "none", "random"],
    "finished": [None, None, None, range(5), []],
    "revision": ["0", "1", "2"],
    "checks": [[], [Check("masked", "fail", "Seen.", "attack=auto")]],
    "source": [None, None, None, {"name": "other", "hash": "other"}],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_a_random_folder(tmp_path, seed):
    draw, breaks = random.Random(seed), []
    for _ in range(draw.randint(1, 8)):
        tags = {"method": draw.choice("ab"), "seed": draw.randrange(2)}
        model = model_of("net", str(tags), origin=str(tags), tags=tags)
        fields = {key: draw.choice(values) for key, values in CHOICES.items()}
        radii = sorted(draw.sample([0.1, 0.2, 0.3], draw.randint(1, 2)))
        broken = {eps: draw.sample(range(fields["n"]), 2) for eps in radii}
        put(tmp_path, broken, model, columns={"step": [3] * fields["n"]}, **fields)
        done = range(20) if fields["finished"] is None else fields["finished"]
        for eps, images in broken.items():
            breaks += [(model["hash"], fields["norm"], eps, one) for one in images if one in done]
    runs = load_runs([tmp_path])
    groups = arrange(runs)
    for group, (model, norm, eps, image) in ((one, b) for one in groups for b in breaks):
        for curve in group.worst if group.norm == norm else []:
            rows = [row for radius, row in curve.correct.items() if radius >= eps]
            assert curve.model.hash != model or not np.any([r[curve.images == image] for r in rows])
    main, appendix, methods = main_tables(groups), appendix_tables(groups), paragraphs(groups)
    assert "attack=auto" not in latex_tables(main + appendix) + methods_tex(methods)
    assert all(len(row) == len(table.header) for table in main + appendix for row in table.rows)
    assert "Clean" in page(groups, main, appendix, [], methods, True) and terminal_table(runs)
    assert all(panels for _, panels in report_figures(groups))
    for sheet in (sheets.table, sheets.rows, sheets.area):
        assert len(sheet(groups))
