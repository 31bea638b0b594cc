"""Say in a few sentences who won."""

from cpal.experiment.arms import RANDOM_ALL
from cpal.experiment.report.standings import RANDOM, Standings
from cpal.experiment.report.words import counted, listed
from cpal.experiment.statistics import MOST_SEEDS

NO_WINNER = "No winner was shown"
MOST_NAMED = 3
"""More rivals than this are counted instead."""
WHY_UNRANKED = "a grid only explores, and its best cell, picked on the test items, would flatter"


def conclusion_of(standings: Standings) -> str:
    """Who leads, whom it beats and what that saves; or that nothing was shown, and what it would take."""
    leader = standings.leader
    beaten = [arm for arm in standings.arms if standings.beats(leader, arm)]
    if len(standings.arms) == 1:
        sentences = [f"{leader} is the only strategy here, so nothing is compared. It has {_score(standings)}."]
    elif standings.seeds == 1:
        sentences = [f"{_lead(standings)}.", "One seed allows no intervals or tests, so this may be chance."]
    elif beaten:
        sentences = [f"{_lead(standings)}.", _wins(standings, beaten), _saving(standings, beaten)]
        sentences.append(_open_leads(standings, beaten))
    else:
        sentences = [_no_winner(standings), _seeds_needed(standings)]
    return " ".join(sentence for sentence in [*sentences, *_caveats(standings)] if sentence)


def _score(standings: Standings) -> str:
    budgets = counted(len(standings.curves), "budget")
    return f"a mean accuracy of {standings.means[standings.leader]:.1%} ({budgets}, {counted(standings.seeds, 'seed')})"


def _leaders(standings: Standings) -> list[str]:
    return [arm for arm, rank in standings.ranks.items() if rank == 1]


def _lead(standings: Standings) -> str:
    leaders = _leaders(standings)
    verb = "leads" if len(leaders) == 1 else "tie for the lead"
    return f"{listed(leaders)} {verb} with {_score(standings)}"


def _no_winner(standings: Standings) -> str:
    doubt = ", but not significantly" if len(_leaders(standings)) == 1 else ""
    return f"{NO_WINNER}: {_lead(standings)}{doubt}."


def _points(standings: Standings, other: str) -> str:
    """The leader's lead, which is never called 0.0."""
    points = 100 * standings.gap(standings.leader, other).mean
    return f"{points:.1f}" if points >= 0.05 else "under 0.1"


def _wins(standings: Standings, beaten: list[str]) -> str:
    subject = "It" if len(_leaders(standings)) == 1 else "The first"
    if len(beaten) <= MOST_NAMED:
        wins = [f"{arm} by {_points(standings, arm)}" for arm in beaten]
        wins[0] += " points"
        return f"{subject} significantly beats {listed(wins)}."
    rivals = len(standings.arms) - 1
    whom = f"all {rivals} others" if len(beaten) == rivals else f"{len(beaten)} of the {rivals} others"
    span = " to ".join(dict.fromkeys(_points(standings, arm) for arm in (beaten[0], beaten[-1])))
    of_random = f" ({RANDOM} by {_points(standings, RANDOM)})" if RANDOM in beaten else ""
    return f"{subject} significantly beats {whom}, by {span} points{of_random}."


def _random_or_first(arms: list[str]) -> str:
    return RANDOM if RANDOM in arms else arms[0]


def _saving(standings: Standings, beaten: list[str]) -> str:
    rival = _random_or_first(beaten)
    saving = standings.saving(standings.leader, rival)
    if not saving:
        return ""
    bound = "at least" if saving.at_least else "about"
    return f"It reaches the final accuracy of {rival} with {bound} {counted(saving.labels, 'label')} fewer."


def _behind(standings: Standings) -> list[str]:
    return [arm for arm, rank in standings.ranks.items() if rank > 1]


def _open_leads(standings: Standings, beaten: list[str]) -> str:
    unbeaten = [arm for arm in _behind(standings) if arm not in beaten]
    unbeaten.sort(key=lambda arm: arm != RANDOM)  # nobody should miss that
    return f"Its lead over {listed(unbeaten)} is not significant." if unbeaten else ""


def _seeds_needed(standings: Standings) -> str:
    behind = _behind(standings)
    if not behind:
        return "A tie does not tell how many seeds it would take."
    rival = _random_or_first(behind)
    gap = standings.gap(standings.leader, rival)
    lead = f"the lead of {_points(standings, rival)} points over {rival}"
    intervals = standings.intervals
    if intervals.is_beyond_seeds(gap, standings.next_level):
        if any(standings.outcomes[arm].correct is None for arm in (standings.leader, rival)):
            return f"More seeds cannot show {lead} without each test item's result. Run the jobs again to record those."
        return f"No number of seeds would show {lead}: they all share the same {intervals.test_size:,} test items."
    seeds = intervals.seeds_to_show(gap, standings.next_level)
    if seeds is None:
        return f"Showing {lead} would take more than {MOST_SEEDS:,} seeds."
    rounded = round(seeds, 2 - len(str(seeds)))  # to two digits
    return f"Showing {lead} would take about {max(rounded, standings.seeds + 1):,} seeds."


def _caveats(standings: Standings) -> list[str]:
    leader = standings.leader
    strategy = standings.strategies.get(leader)
    settings = list(standings.strategies.values()).count(strategy) if strategy else 1
    caveats = []
    if settings > 1:
        kind = "versions" if " code=" in leader else "settings"
        caveats.append(f"The leader is the best of {settings} {kind} of {strategy}, picked on the test items.")
    if standings.unranked:
        cells = counted(standings.unranked, "grid cell")
        caveats.append(f"This leaves {cells} unranked: {WHY_UNRANKED}. A sweep with -m ranks and tests each setting.")
    if leader == RANDOM_ALL:
        caveats.append(f"{RANDOM_ALL} has as many labels as the others, but also trains on their calibration labels.")
    if standings.uneven_classes:
        caveats.append("The classes are uneven; this is about plain accuracy, not balanced accuracy.")
    return caveats
