"""Infers an input that a model accepts, in the order in which the modules run.

1. candidates: takes ranks from the layers' hints, and revises the choices that lead nowhere.
   It then looks for an input with fewer oddities, and for inputs of other ranks.
2. propagation: runs the shims on symbolic shapes, which gathers constraints on the free sizes.
   operations has the rule of each torch function, and measuring stands in where there is none.
3. solver: finds sizes that meet the constraints.

pairings uses the same propagation to tell which shapes of a known input agree only by chance.
"""
