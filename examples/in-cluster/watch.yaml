# Runs `rayservice watch` beside the services of one stack.
#
#   kubectl apply --namespace shop --filename ../deployer-role.yaml --filename watch.yaml
#   kubectl create secret generic rayservice-watch --namespace shop \
#     --from-literal PULUMI_BACKEND_URL=... --from-literal PULUMI_CONFIG_PASSPHRASE=...
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rayservice-watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rayservice-watch
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rayservice-deployer}
subjects:
  - {kind: ServiceAccount, name: rayservice-watch}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rayservice-watch
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: rayservice-watch}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rayservice-watch}
    spec:
      serviceAccountName: rayservice-watch
      # On SIGTERM it cancels a running update, and releases the stack's lock.
      terminationGracePeriodSeconds: 120
      containers:
        - name: watch
          # Has the Pulumi CLI, the Kubernetes plugin, this package, and the project at the commit that is deployed.
          image: registry.example.com/shop-deployer:COMMIT
          workingDir: /project
          command: [rayservice, watch]
          args: [--stack, prod]
          envFrom:
            - secretRef: {name: rayservice-watch}
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 2Gi}
