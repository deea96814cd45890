"""The icon and the report templates."""

from importlib.util import find_spec
from pathlib import Path


def icon_font_file(suffix: str) -> Path:
    """Finds Material Design Icons (.ttf) or their names (.json), without importing QtAwesome, which loads Qt."""
    package = find_spec("qtawesome")
    assert package and package.origin
    return max(Path(package.origin).parent.glob(f"fonts/materialdesignicons6*{suffix}"))
