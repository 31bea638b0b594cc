# The module that learner=cnn_yaleb trains. cpal passes shape and classes.
defaults:
  - /learner/network@network: yaleb
  - /learner/recipe@recipe: faces
  - _self_

_target_: cpal.learners.recipe_module.RecipeModule
