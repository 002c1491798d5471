defaults: [shared/common@_here_, _self_]
name: auto

spec:
  title: Auto
  prose: robench's own adaptive cascade of gradient and score-based attacks (Auto, which is not AutoAttack)
  plan: robench.attacks.auto:plan
  revision: 2
  callable: Auto
  norms: [linf, l2, l1, l0]
  adaptive: true
