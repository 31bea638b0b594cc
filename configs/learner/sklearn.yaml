# Any scikit-learn classifier: set learner.estimator._target_, and add arguments with +learner.estimator.KEY=VALUE.
_target_: cpal.learners.scikit.Scikit
estimator:
  _target_: sklearn.linear_model.LogisticRegression
parallel: false
