# The module that learner=cnn_caltech trains. cpal passes shape and classes.
defaults:
  - /learner/network@network: caltech
  - /learner/recipe@recipe: objects
  - _self_

_target_: cpal.learners.recipe_module.RecipeModule
