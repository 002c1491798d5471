defaults: [shared/common@_here_, _self_]
name: tpgd
steps: 10
step_size: null  # in eps's unit; null is eps/4, or more if the steps are too few for that
early_stop: true

spec:
  title: TPGD-{steps}
  prose: the attack of TRADES training, which climbs the KL divergence from the clean prediction (TPGD)
  plan: robench.attacks.tpgd:plan
  revision: 1
  callable: TPGD
  norms: [linf, l2]
  cites:
    - key: zhang2019theoretically
      authors: Hongyang Zhang, Yaodong Yu, Jiantao Jiao, Eric Xing, Laurent El Ghaoui, Michael Jordan
      title: Theoretically Principled Trade-off between Robustness and Accuracy
      venue: International Conference on Machine Learning
      year: 2019
