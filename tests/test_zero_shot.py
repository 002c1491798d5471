"""A tiny random CLIP against transformers' own predictions."""

import json
import string

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize

import robench
from robench.cli import run
from robench.data import hold_data
from robench.models import load_model
from robench.report import load_runs
from robench.run.zero_shot import fitted
from robench.spec.errors import RobenchError

NAMES = ["cat", "sea_lion", "dog"]
PROMPTS = ["a photo of a {}.", "{}, drawn"]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    transformers, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp("clip")
    letters = [one + end for end in ("", "</w>") for one in string.ascii_lowercase + ".,"]
    words = [*letters, "<|startoftext|>", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({word: at for at, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    small["num_attention_heads"] = 2
    ends = {"bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    config = transformers.CLIPConfig(
        text_config=small | ends | {"vocab_size": len(words)},
        vision_config=small | {"image_size": 16, "patch_size": 4},
        projection_dim=8,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = transformers.CLIPModel(config).eval()
    model.save_pretrained(folder)
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    processor.save_pretrained(folder)
    return f"hf/{folder}", model, processor, transformers.CLIPTokenizer.from_pretrained(folder)


def pictures(folder, height, width):
    generator, made = np.random.default_rng(0), []
    for name in sorted(NAMES):
        (folder / name).mkdir(parents=True)
        for at in range(2):
            coarse = Image.fromarray(generator.integers(40, 216, (3, 3, 3), np.uint8))
            made.append(coarse.resize((width, height)))
            made[-1].save(folder / name / f"{at}.png")
    return {"name": "folder", "path": str(folder)}, made


def as_tensor(images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


@torch.no_grad()
def theirs(clip, images, names, prompts):
    _, model, processor, tokenizer = clip
    texts = [prompt.format(name.replace("_", " ")) for name in names for prompt in prompts]
    tokens = tokenizer(texts, padding=True, return_tensors="pt")
    output = model(**tokens, **processor(images, return_tensors="pt"))
    vectors = normalize(output.text_embeds.view(len(names), len(prompts), -1).mean(1))
    return output.image_embeds @ vectors.T * model.logit_scale.exp()


@pytest.mark.parametrize(("size", "attacked"), [((8, 8), None), ((20, 30), (16, 16))])
def test_the_head_comes_from_the_datas_classes(clip, tmp_path, size, attacked):
    data, images = pictures(tmp_path, *size)
    model = fitted(load_model({"card": clip[0], "prompts": PROMPTS}), hold_data(data, 0), 0)
    assert model.preprocessing.size == attacked and model.classes.names == tuple(sorted(NAMES))
    ours = model.module(as_tensor(list(map(model.preprocessing, images))))
    torch.testing.assert_close(
        ours, theirs(clip, images, sorted(NAMES), PROMPTS), atol=0.01, rtol=0
    )
    assert not any("text" in name for name in model.module.state_dict())


@pytest.mark.parametrize("part", ["", "vision_model.", ("vision_model.", "visual_projection.")])
def test_fine_tuned_image_weights(clip, tmp_path, part):
    state = {k: v.clone() for k, v in clip[1].state_dict().items() if k.startswith(part)}
    state["vision_model.post_layernorm.bias"] += 1
    strip = part if isinstance(part, str) else ""
    torch.save({k.removeprefix(strip): v for k, v in state.items()}, tmp_path / "tuned.pt")
    card = {"pretrained": clip[0], "classes": NAMES}
    plain, tuned = load_model(card), load_model(card | {"weights": tmp_path / "tuned.pt"})
    before, after = (one.module.network.state_dict() for one in (plain, tuned))
    assert [k for k in before if not before[k].equal(after[k])] == [
        "vision_model.post_layernorm.bias"
    ]


@pytest.mark.full
def test_a_sweep_and_other_prompts_or_classes_stay_apart(clip, tmp_path):
    data, _ = pictures(tmp_path / "data", 8, 8)
    typed = [f"model={clip[0]}", "dataset=folder", f"dataset.path={data['path']}", "eps=1,255"]
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
    for prompts in ("{} in a photo, maybe", "[a {},the {}]", tmp_path / "prompts.txt"):
        assert (
            run([*typed, f"model.prompts={prompts}", "preflight=false", f"out={tmp_path}/o"]) == 0
        )
    used = sorted(one.manifest.model["card"]["prompts"] for one in load_runs([tmp_path / "o"]))
    assert used == [PROMPTS, ["a {}", "the {}"], ["{} in a photo, maybe"]]


def test_mistakes(clip):
    with pytest.raises(RobenchError, match=r"dataset\.classes"):
        robench.evaluate(clip[0], (torch.rand(4, 3, 8, 8), torch.arange(4)))
    with pytest.raises(RobenchError, match="for the class"):
        load_model({"card": clip[0], "prompts": ["a photo"]})
    with pytest.raises(RobenchError, match="for CLIP and SigLIP"):
        load_model({"card": "fashion_robust", "prompts": PROMPTS})
