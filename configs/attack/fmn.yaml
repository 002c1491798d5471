defaults: [shared/common@_here_, _self_]
name: fmn
steps: 100
targets: 9  # classes whose boundary is checked for being nearer

spec:
  title: FMN
  prose: the fast minimum-norm attack (FMN)
  plan: robench.attacks.fmn:plan
  revision: 2
  callable: FMN
  norms: [linf, l2, l1, l0]
  finds_distances: true
  settings:
    targets: {type: int, ge: 0, le: 10000, says: "a check of the {} likeliest wrong classes for the nearest boundary"}
  cites:
    - key: pintor2021fast
      authors: Maura Pintor, Fabio Roli, Wieland Brendel, Battista Biggio
      title: Fast Minimum-norm Adversarial Attacks through Adaptive Norm Constraints
      venue: Advances in Neural Information Processing Systems
      year: 2021
