# The module that learner=cnn trains. cpal passes shape and classes.
defaults:
  - /learner/network@network: small
  - /learner/recipe@recipe: plain
  - _self_

_target_: cpal.learners.recipe_module.RecipeModule
