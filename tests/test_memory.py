"""Images are let go when their work is done. A GPU's memory does not wait for the collector."""

import gc

import pytest
import torch
from toys import CONVNET_EPS, convnet, evaluate, twin, with_few_steps

import robench
from robench.attacks import autoattack
from robench.engine.loop import Loop
from robench.spec.attack import attack_specs

SHAPE = (3, 7, 9)  # of no other tensor


@pytest.fixture
def images_in_cycles():
    def found():
        gc.collect()
        return [one for one in gc.garbage if type(one) is torch.Tensor and one.shape[1:] == SHAPE]

    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    yield found
    gc.set_debug(0)
    gc.garbage.clear()


@pytest.mark.parametrize(
    ("name", "norm"), [(name, one.norms[-1]) for name, one in attack_specs().items() if one.norms]
)
def test_no_chunk_is_left_to_the_collector(images_in_cycles, name, norm, tmp_path, monkeypatch):
    monkeypatch.setattr(autoattack, "ITERATIONS", 3)
    monkeypatch.setattr(autoattack, "QUERIES", 3)
    model, x, y = convnet(classes=3, shape=SHAPE, images=5)
    attack = with_few_steps(name, 4)
    evaluate(model, (x, y), attack, CONVNET_EPS[norm], norm=norm, out=tmp_path, escalate=False)
    assert not images_in_cycles()


@pytest.mark.parametrize("kind", ["rounded", "softmax"])
def test_nor_by_the_routes(images_in_cycles, kind):
    model, x, y = convnet(classes=3, shape=SHAPE, images=5)
    evaluate(twin(model, kind), (x, y), "auto", 0.1, preflight=False)
    assert not images_in_cycles()


@pytest.mark.parametrize("name", ["FGSM", "PGD", "TPGD", "DeepFool"])
def test_nor_by_a_callable(images_in_cycles, name):
    model, x, y = convnet(shape=SHAPE, images=5)
    attack = getattr(robench, name)(model)
    for _ in range(3):
        attack(x, y)
    assert not images_in_cycles()


def test_waiting_rows_do_not_hold_on_to_their_batches(monkeypatch):
    size, turn, spare = 32, Loop.turn, []

    def watched(loop):
        turn(loop)
        for queue in (loop.searching, loop.closing, loop.judging):
            held = sum(part.job["clean"].untyped_storage().nbytes() for part in queue.parts)
            spare.append(held / x[0].nbytes - len(queue))

    monkeypatch.setattr(Loop, "turn", watched)
    model, x, y = convnet(images=300)
    evaluate(model, (x, y), {"name": "bim", "steps": 30}, 0.004, batch_size=size, escalate=False)
    assert spare and max(spare) <= 2 * size
