from itertools import permutations

import pytest

from controller.policy.arbiter import PRIORITY, arbitrate
from controller.policy.constraints.exemptions import CONSTRAINTS_BY_KIND
from controller.policy.model.proposal import Proposal, ProposalKind, Selection, create_hold
from controller.policy.model.strategy_state import StrategyState
from schemas.reason_codes import ReasonCode


def rank_kinds(*kinds, hold=None):
    proposals = tuple(Proposal(kind, (), {}) for kind in kinds)
    return arbitrate(Selection(StrategyState(), proposals, hold)).proposals


def get_kinds(proposals):
    return [proposal.kind for proposal in proposals]


def test_every_kind_has_constraints_and_every_proposed_kind_has_priority():
    assert CONSTRAINTS_BY_KIND.keys() == set(ProposalKind)
    unranked_kinds = set(ProposalKind) - set(PRIORITY)
    assert unranked_kinds == {ProposalKind.MANUAL, ProposalKind.MEMORY_AND_RESCALE}


def test_ranking_does_not_depend_on_proposer_order():
    expected = [
        ProposalKind.STRATEGY,
        ProposalKind.LIMIT_ENFORCEMENT,
        ProposalKind.IDLE_SUBTASK_RELEASE,
        ProposalKind.MEMORY_DECREASE,
    ]
    assert all(get_kinds(rank_kinds(*kinds)) == expected for kinds in permutations(expected))


@pytest.mark.parametrize("kind", [ProposalKind.SCALE_DOWN_REVERT, ProposalKind.SCALE_UP_REVERT])
def test_revert_supersedes_strategy_and_does_not_yield_to_memory(kind):
    proposals = rank_kinds(ProposalKind.STRATEGY, ProposalKind.MEMORY_INCREASE, kind)
    assert get_kinds(proposals) == [kind, ProposalKind.MEMORY_INCREASE]
    assert proposals[0].yields_to is None


def test_strategy_yields_to_memory_increase():
    strategy_proposal, memory_increase = rank_kinds(
        ProposalKind.MEMORY_INCREASE, ProposalKind.STRATEGY
    )
    assert strategy_proposal.yields_to == memory_increase


@pytest.mark.parametrize(("code", "expected_count"), [("steady", 1), ("watching", 0)])
def test_memory_decrease_waits_while_scale_up_rule_is_pending(code, expected_count):
    hold = create_hold(ReasonCode(code), t"")
    assert len(rank_kinds(ProposalKind.MEMORY_DECREASE, hold=hold)) == expected_count
