# yaml-language-server: $schema=../docs/stack.schema.json
# No single replica, worker or zone matters, and a release is watched for five minutes before the old one goes.
config:
  kubernetes:namespace: shop
  rayservice:services:
    shop:
      labels: {team: shop, cost-center: retail}
      image: rayproject/ray:2.61.0
      code: examples/shop
      serve:
        applications:
          - name: fruit
            route_prefix: /fruit
            import_path: fruit:app
            deployments:
              - name: FruitStand
                num_replicas: 3
                max_replicas_per_node: 1
                user_config:
                  prices: {PEAR: 1, MANGO: 3, ORANGE: 2}
          - name: calc
            route_prefix: /calc
            import_path: calc:app
            deployments:
              - name: Calculator
                autoscaling_config: {min_replicas: 2, max_replicas: 6}
                max_replicas_per_node: 2
      head: {cpu: 2, memory: 4Gi}
      workers:
        cpu:
          replicas: 3
          cpu: 2
          memory: 4Gi
          template:
            spec:
              topologySpreadConstraints:
                - topologyKey: topology.kubernetes.io/zone
                  maxSkew: 1
                  whenUnsatisfiable: ScheduleAnyway
                  labelSelector:
                    matchLabels: {ray.io/node-type: worker}
                  matchLabelKeys: [ray.io/cluster]
      ingress: {host: shop.example.com, tlsSecret: shop-tls}
      rollout:
        failsafe: true
        bake: 5m
        maxErrorRate: 0.01
        checks:
          - {path: /fruit, method: POST, json: [PEAR, 12], expect: {contains: "12"}}
          - {path: /calc, method: POST, json: [MUL, 3, 4], expect: {contains: "12"}}
      recovery: {unhealthyAfter: 15m}
