defaults: [shared/common@_here_, _self_]
name: sigma_zero
steps: 1000
targets: 9  # classes whose boundary is checked for being nearer

spec:
  title: Sigma-zero
  prose: the sigma-zero attack, counting pixels in place of values
  plan: robench.attacks.sigma_zero:plan
  revision: 1
  callable: SigmaZero
  norms: [l0]
  finds_distances: true
  settings:
    targets: {type: int, ge: 0, le: 10000, says: "a check of the {} likeliest wrong classes for the nearest boundary"}
  cites:
    - key: cina2025sigma
      authors: Antonio Emanuele Cinà, Francesco Villani, Maura Pintor, Lea Schönherr, Battista Biggio, Marcello Pelillo
      title: "Sigma-zero: Gradient-based Optimization of L0-norm Adversarial Examples"
      venue: International Conference on Learning Representations
      year: 2025
