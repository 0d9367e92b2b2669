"""The identity of validation scores, and the migration of recorded identities."""

import pytest

from ksurf.training.cascade.task import define_score
from ksurf.training.identity import LEGACY_SCORE_ID, ScoreDefinition, migrate_identity
from ksurf.training.recipe import convert_recipe

SHIPPED_DIGEST_0_2_0 = "sha256:22879e3ec7e98cbaf0c2d8eea3e4528bd7421fbd2d8441ba1e01d1fd784868a6"
SHIPPED_DIGEST_0_3_0 = "sha256:bcd82018af9eb2a8ceffe5309361fc032e7fac4baabba6088d47d9327b50cb77"


def compute_score_hash(table):
    return define_score(convert_recipe(table)).compute_hash()


@pytest.mark.parametrize(
    "table", [{"loss": {"lesion_weight": 1}}, {"data": {"validation_examples": 3}}, {"network": {"voxel_mm": 2}}]
)
def test_score_hash_depends_on_validation_setting(table):
    assert compute_score_hash(table) != compute_score_hash({})


@pytest.mark.parametrize("table", [{"loss": {"ssim_weight": 1}}, {"optimisation": {"steps": 3}}, {"seed": 1}])
def test_score_hash_ignores_training_setting(table):
    assert compute_score_hash(table) == compute_score_hash({})


def test_patch_scores_of_0_2_0_are_comparable():
    assert ScoreDefinition("patch_psnr").is_comparable(LEGACY_SCORE_ID)


def test_cascade_scores_of_0_2_0_are_not_comparable():
    assert not define_score(convert_recipe({})).is_comparable(LEGACY_SCORE_ID)


def test_migration_respells_adamw():
    assert migrate_identity({"--scale: optimisation.optimiser": "adam"}) == {"--scale: optimisation.optimiser": "adamw"}


def test_migration_follows_hash_of_shipped_model():
    actual = migrate_identity({"--start model": SHIPPED_DIGEST_0_2_0})
    assert actual == {"--start model": SHIPPED_DIGEST_0_3_0}
