_target_: cpal.strategies.clustering.TypiClust
neighbours: 20
most_clusters: 500
working_set: 100000
