"""The only patches of Ray's private names. pyproject.toml caps Ray at the version that tests them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def disable_cluster_services() -> Iterator[None]:
    """Make `ray.init` skip its API server, which queries the cloud's metadata address, and its monitors."""
    from ray._private import ray_constants, utils
    from ray._private.node import Node

    patches = [
        (ray_constants, "ENABLE_RAY_CLUSTER", False),  # in case Ray was imported before the variable was set
        (Node, "start_api_server", _skip_service),
        (Node, "start_monitor", _skip_service),
        (Node, "start_log_monitor", _skip_service),
        (utils, "get_dashboard_dependency_error", ImportError),
    ]
    with ExitStack() as stack:
        for target, name, replacement in patches:
            stack.callback(setattr, target, name, getattr(target, name))
            setattr(target, name, replacement)
        yield


def _skip_service(*args: object, **kwargs: object) -> None:
    pass
