"""schemas/ says what the models say."""

from pathlib import Path

from evolog.events import EVENT_TYPES
from evolog_cli.generated import schemas

SCHEMAS = Path(__file__).parent.parent / "schemas"


def test_the_schemas_have_not_drifted_from_the_models():
    kept = {str(path.relative_to(SCHEMAS)): path.read_bytes() for path in SCHEMAS.rglob("*.json")}
    assert {f"events/{name}.schema.json" for name in EVENT_TYPES} < set(kept)
    assert kept == schemas(), "run: make generated"
