import pytest

from tests.agents import save_agent
from tests.trainer.replay import LOUD

from .runs import TURNS, workshop_in


@pytest.fixture(scope="session")
def agent(tmp_path_factory):
    return save_agent(tmp_path_factory.mktemp("agent"))


@pytest.fixture
def workshop(tmp_path, agent):
    return workshop_in(tmp_path, agent)


@pytest.fixture(scope="session")
def whole(tmp_path_factory, agent):
    flags = (
        "--steps 2 --checkpoint.every 1 --loss.importance_cap 2 --loss.kl_coef 0.1 --loss.mask_cut_off true"
    )
    return workshop_in(tmp_path_factory.mktemp("whole"), agent).train(TURNS, LOUD, flags)
