# The module that learner=cnn_ar trains. cpal passes shape and classes.
defaults:
  - /learner/network@network: ar
  - /learner/recipe@recipe: faces
  - _self_

_target_: cpal.learners.recipe_module.RecipeModule
