"""A folder in which the manual's examples run as they are written."""

import os
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "tests" / "server"), str(ROOT / "tests" / "engine")]


@pytest.fixture(scope="session")
def models(tmp_path_factory, minilm, reranker):
    """What stands in for each name. A random model seldom ends an answer, so its context is short."""
    from tiny_models import write_model

    folder = tmp_path_factory.mktemp("models")
    tiny = write_model(folder / "tiny.gguf", "llama", context=1024)
    return {
        # A path that exists wins over a hub name.
        **dict.fromkeys(["MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"], tiny),
        **dict.fromkeys(["sentence-transformers/all-MiniLM-L6-v2", "folder", "path/to/folder"], minilm),
        "cross-encoder/ms-marco-MiniLM-L6-v2": reranker,
        "with a head": write_model(folder / "head.gguf", "qwen35", context=1024, mtp=True),
    }


@pytest.fixture(scope="session")
def hearing(tmp_path_factory, skerry):
    import test_audio as audio

    folder = tmp_path_factory.mktemp("hearing")
    model = audio.random_listener(1)
    model.config.text_config.max_position_embeddings = 128
    audio.save(model, folder / "checkpoint", audio.MARKERS, audio.TEMPLATE)
    skerry("convert", folder / "checkpoint", "-o", folder / "model.gguf", "--type", "f16")
    audio.write_sound(folder / "sound", 4000)
    return {
        "path/to/checkpoint": folder / "checkpoint",
        "gemma-4-E2B.gguf": folder / "model.gguf",
        "mmproj-F16.gguf": folder / "mmproj-model.gguf",
        **dict.fromkeys(["talk.mp3", "a.wav", "b.flac"], folder / "sound"),
    }


@pytest.fixture
def workplace(request, block, tmp_path, build_dir, models):
    """The options of subprocess.run for a block. No GPU is visible, so that every machine gives the same."""
    files = re.findall(r"[\w.-]+\.gguf", block.text)
    read = [name for name in files if not block.text.partition(f" {name}")[0].endswith(" -o")]
    links = {name: models["with a head" if name.startswith("qwen") else "MODEL"] for name in read}
    links |= models | (request.getfixturevalue("hearing") if "--audio" in block.text else {})
    links |= {"build/bin/skerry": build_dir / "bin" / "skerry"}
    links |= {"build/bin/mpirun": ROOT / ".env" / "mpi" / "bin" / "mpirun"}
    for name, target in links.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(target)
    (tmp_path / "notes").mkdir()
    for name in ("question", "passages", "draft", "prompt", "notes/rocks"):
        (tmp_path / f"{name}.txt").write_text("A skerry is a small rocky island.\n")
    (tmp_path / "opticks.txt").write_text("Light is refracted. " * 60)
    settings = {
        "PATH": os.pathsep.join([str(build_dir / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(build_dir / "python"),
        "CUDA_VISIBLE_DEVICES": "",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }
    return {"cwd": tmp_path, "env": os.environ | settings}
