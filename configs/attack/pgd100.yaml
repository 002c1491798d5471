# PGD-20 with five times the steps.
defaults: [pgd, _self_]
steps: 100
