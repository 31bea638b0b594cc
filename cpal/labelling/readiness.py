"""Whether a model has learnt enough to be frozen."""

from typing import TYPE_CHECKING

from cpal.labelling import routes
from cpal.labelling.ballots import ballots_of, error_rates
from cpal.labelling.certificates import Target
from cpal.labelling.checks import deliveries_of
from cpal.labelling.project import Project
from cpal.labelling.routes import Route
from cpal.labelling.state import State

if TYPE_CHECKING:
    from cpal.labelling.modelling import Classifier

EXPLORING = 2
EXPLORING_FOR_UNSEEN = 5
"""Until there are so many labels for each class, batches are spread over all items, and nothing is frozen."""
MIN_GUESSES = 10
"""No model is frozen on its own word: so many guesses must have met an answer."""


def is_exploring(state: State) -> bool:
    """A model knows nothing of the classes that it has not seen, and is often sure of their images."""
    training = state.training
    classes = len(state.classes.names)
    has_unseen = len(set(training.values())) < classes
    return len(training) < classes * (EXPLORING_FOR_UNSEEN if has_unseen else EXPLORING)


def _may_meet_more_classes(project: Project, state: State) -> bool:
    """Whether the last batch met a new class, unless that was the last of those that the person had named."""
    latest = state.latest_batch.suggestions if state.latest_batch else {}
    training = state.training
    seen = set(training.values())
    if seen == state.classes.names.keys() and max(seen) == project.setting("newest_class_asked"):
        return False
    return seen != {label for item, label in training.items() if item not in latest}


def is_untried(project: Project, state: State) -> bool:
    """Whether its errors so far say little of those that it will make."""
    return len(ballots_of(project)) < MIN_GUESSES or is_exploring(state) or _may_meet_more_classes(project, state)


def should_learn(project: Project, state: State, route: Route, target: Target) -> bool:
    return is_untried(project, state) or routes.learning_pays(route, target, len(state.training))


def has_settled(project: Project, state: State, classifier: Classifier) -> bool:
    """Whether more learning would no longer pay at the usual target, in the delivery with the most to do."""
    delivery = max(deliveries_of(project), key=lambda each: len(each.open_items))
    _, sureness = classifier.sureness(delivery.open_items)
    route = routes.new_route(delivery, Target(), delivery.open_items, error_rates(project).at(sureness))
    return not should_learn(project, state, route, Target())
