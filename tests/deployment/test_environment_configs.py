"""The files in configs/, one for each environment."""

import pytest
import yaml

from kndar.config import DEFAULT_SETTINGS, Role, load_settings
from tests.support import ROOT


@pytest.mark.parametrize("environment", ["local", "minio", "cluster"])
def test_environment_config_sets_only_keys_outside_cache_keys(environment):
    settings = load_settings([str(ROOT / "configs" / f"{environment}.yaml")])
    provided_keys = settings.to_flat(exclude_unset=True).keys()
    assert provided_keys
    assert provided_keys <= DEFAULT_SETTINGS.select_by_role(Role.LOCAL).keys()


def test_compose_demo_config_joins_the_running_cluster():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    command = services["demo"]["command"]
    config_path = ROOT / command[command.index("--config") + 1]
    assert load_settings([str(config_path)]).cluster.address == "auto"
