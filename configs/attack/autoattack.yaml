defaults: [shared/common@_here_, _self_]
name: autoattack

spec:
  title: AutoAttack
  prose: robench's implementation of the standard AutoAttack protocol
  plan: robench.attacks.autoattack:plan
  revision: 1
  callable: AutoAttack
  norms: [linf, l2]
  cites:
    - croce2020reliable
