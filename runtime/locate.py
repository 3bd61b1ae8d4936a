"""Finding a model by folder or by name."""

from pathlib import Path

DEFAULT_MODEL = "edge"
MANIFEST, CHECKPOINT = "manifest.json", "model.safetensors"
ROOT = Path(__file__).parent.parent
SHIPPED_BUNDLES, SHIPPED_CHECKPOINTS = ROOT / "runtime" / "bundles", ROOT / "train" / "pretrained"


def find_bundle(model: str | Path) -> Path | None:
    folders = [Path(model), *_named(model, Path("bundles"), SHIPPED_BUNDLES)]
    return next((folder for folder in folders if (folder / MANIFEST).is_file()), None)


def find_checkpoint(model: str | Path, outside: Path | None = None) -> Path | None:
    folders = [Path(model), *_named(model, Path("runs"), SHIPPED_CHECKPOINTS)]
    files = (
        [Path(model)] if Path(model).suffix == ".safetensors" else [folder / CHECKPOINT for folder in folders]
    )
    skipped = outside and (outside / CHECKPOINT).resolve()
    return next((file for file in files if file.is_file() and file.resolve() != skipped), None)


def checkpoint_name(file: Path) -> str:
    return file.absolute().parent.name if file.name == CHECKPOINT else file.stem


def _named(model: str | Path, *places: Path) -> list[Path]:
    return [place / model for place in places] if Path(model).name == str(model) else []
