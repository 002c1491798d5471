defaults: [shared/common@_here_, _self_]
name: ddn
steps: 15
gamma: 0.05  # the share by which the first steps change the length
targets: 9  # classes whose boundary is checked for being nearer

spec:
  title: DDN
  prose: the decoupled direction and norm attack (DDN), on the margin and from a linear estimate of the norm
  plan: robench.attacks.ddn:plan
  revision: 1
  callable: DDN
  norms: [l2]
  finds_distances: true
  settings:
    targets: {type: int, ge: 0, le: 10000, says: "a check of the {} likeliest wrong classes for the nearest boundary"}
    gamma: {type: float, gt: 0, lt: 1, says: "a first change in norm of {}"}
  cites:
    - key: rony2019decoupling
      authors: Jérôme Rony, Luiz G. Hafemann, Luiz S. Oliveira, Ismail Ben Ayed, Robert Sabourin, Eric Granger
      title: Decoupling Direction and Norm for Efficient Gradient-Based L2 Adversarial Attacks and Defenses
      venue: IEEE Conference on Computer Vision and Pattern Recognition
      year: 2019
