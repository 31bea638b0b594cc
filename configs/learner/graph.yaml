# Learns from the unlabelled pool too.
_target_: cpal.learners.graph.GraphLearner
working_set: 5000  # the most nodes in the graph
