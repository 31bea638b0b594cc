# A one-vs-all linear SVM with the squared hinge. C suits features of unit length.
_target_: cpal.learners.scikit.Scikit
estimator:
  _target_: sklearn.svm.LinearSVC
  C: 30.0
  dual: false
parallel: true  # the primal solver draws no random numbers; turn this off with dual=true
