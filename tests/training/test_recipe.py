"""Loading, validation and migration of recipes."""

import tomllib

import msgspec
import pytest

import ksurf
from ksurf import KsurfError
from ksurf.core.serialization import save_config
from ksurf.methods.cascade.network import CascadeConfig
from ksurf.methods.registry import METHOD_SPECS
from ksurf.simulation.paper import SAMPLING_FRACTIONS
from ksurf.training.cascade.config import CascadeRecipe
from ksurf.training.config import is_same_recipe
from ksurf.training.patch_based.config import PaperRecipe
from ksurf.training.recipe import convert_recipe, load_recipe


@pytest.fixture
def load_text(tmp_path):
    def load_recipe_text(text):
        (tmp_path / "recipe.toml").write_text(text)
        return load_recipe(tmp_path / "recipe.toml")

    return load_recipe_text


def test_cascade_recipe_states_the_defaults():
    network = CascadeConfig(contrast_conditioning=True, tissue_head=True)
    assert load_recipe("cascade") == CascadeRecipe(network=network)


def test_refine_recipe_is_that_of_the_shipped_model():
    assert load_recipe("refine") == convert_recipe(ksurf.load_model().manifest.recipe)


def test_paper_recipe_is_the_default_of_the_paper_methods():
    assert load_recipe("paper") == PaperRecipe()
    assert load_recipe(method="kSURF") == PaperRecipe()


def test_paper_recipe_has_the_published_values():
    recipe = load_recipe("paper")
    assert recipe.data.matrix == (256, 288, 256)
    assert recipe.data.fold_count == 3
    assert recipe.data.epoch_count == 100
    assert recipe.data.masks == SAMPLING_FRACTIONS
    assert recipe.network.stride == 16
    assert recipe.optimization.batch_size == 16
    assert recipe.optimization.learning_rate == 1e-4
    assert recipe.optimization.weight_decay == 1e-6


@pytest.mark.parametrize("method", METHOD_SPECS)
def test_every_method_has_a_smoke_recipe(method):
    assert load_recipe("smoke", method).method == method


def test_recipe_of_other_trainer_is_rejected():
    with pytest.raises(KsurfError, match='does not suit `method="siqt"`'):
        load_recipe("cascade", "siqt")


@pytest.mark.parametrize("method", ["cascade", "ksurf"])
@pytest.mark.parametrize("version_line", ["", "format_version = 1"])
@pytest.mark.parametrize(("name", "expected"), [("adam", "adamw"), ("adam-l2", "adam-l2"), ("muon", "muon")])
def test_version_1_optimizer_keeps_its_meaning(load_text, method, version_line, name, expected):
    recipe = load_text(f'{version_line}\nmethod = "{method}"\n[optimisation]\noptimiser = "{name}"')
    assert recipe.optimization.optimizer == expected


@pytest.mark.parametrize("version_line", ["", "format_version = 2"])
@pytest.mark.parametrize("name", ["muon", "adamw", "adam-l2"])
def test_version_2_optimizer_does_not_depend_on_version_line(load_text, version_line, name):
    assert load_text(f'{version_line}\n[optimisation]\noptimiser = "{name}"').optimization.optimizer == name


def test_version_1_recipe_in_manifest_is_migrated():
    recipe = convert_recipe({"method": "siqt", "optimisation": {"optimiser": "adamw"}})
    table = msgspec.to_builtins(recipe)
    del table["format_version"]
    table["optimisation"]["optimiser"] = "adam"
    assert is_same_recipe(table, recipe)


def test_saved_recipe_is_version_2_and_loads_unchanged(load_text, tmp_path):
    expected = load_text('[optimisation]\noptimiser = "adam"\n[loss]\nlesion_weight = 10')
    save_config(expected, tmp_path / "saved.toml")
    assert tomllib.loads((tmp_path / "saved.toml").read_text())["format_version"] == 2
    assert load_recipe(tmp_path / "saved.toml") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('format_version = 2\n[optimisation]\noptimiser = "adam"', r'ambiguous.*"adamw".*"adam-l2"'),
        ("format_version = 3", "format version 3"),
        ("[loss]\nlesion_weight = -1", "loss.lesion_weight"),
        ('method = "ksurf"\n[loss]\nl1_weight = 1', "unknown field `loss`"),
        ("[data]\npatch = [40, 32]", r"data.patch must be \[minimum, maximum\], got \[40, 32\]"),
        ("optimisation = 3", "optimisation"),
        ('method = "other"', "no method 'other'"),
    ],
)
def test_invalid_recipe_is_rejected(load_text, text, message):
    with pytest.raises(KsurfError, match=rf"recipe\.toml: .*{message}"):
        load_text(text)
