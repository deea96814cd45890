"""The icon, the report templates and the manual."""

from importlib.util import find_spec
from pathlib import Path


def manual_folder() -> Path:
    """Finds the manual's pages: inside an installed package, or the docs of the clone that this one lies in."""
    package = Path(__file__).parent
    return package / "manual" if (package / "manual").is_dir() else package.parents[1] / "docs"


def icon_font_file(suffix: str) -> Path:
    """Finds Material Design Icons (.ttf) or their names (.json), without importing QtAwesome, which loads Qt."""
    package = find_spec("qtawesome")
    assert package and package.origin
    return max(Path(package.origin).parent.glob(f"fonts/materialdesignicons6*{suffix}"))
