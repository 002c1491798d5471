# As in Madry et al. (2018): 20 steps of eps/4, so 2/255 at 8/255, from a random start.
defaults: [pgd, _self_]
steps: 20
