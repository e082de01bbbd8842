# All that `pulumi preview`, `up` and `destroy` need, for the services of one namespace.
#
#   kubectl apply --namespace shop --filename deployer-role.yaml
#   kubectl create rolebinding deployer --namespace shop --role rayservice-deployer --group YOUR-CI
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rayservice-deployer
rules:
  # What a service is made of. For a kind that none of yours has, `list` is enough.
  - apiGroups: [""]
    resources: [configmaps, secrets, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, networkpolicies]
    verbs: [get, list, watch, create, patch, delete]
  # With faultTolerance.rocksdb or cache.size.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete]
  # With workers that autoscale, or rollout.failsafe. Kubernetes lets the deployer grant only what it holds itself.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments/scale]
    verbs: [patch]
  # With a group's hosts, beside the rules for workers that autoscale.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [statefulsets/scale]
    verbs: [patch]
  # With hosts and the scheduler volcano, kai or coscheduling. Only that scheduler's group is needed.
  - apiGroups: [scheduling.volcano.sh, scheduling.run.ai, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch, create, patch, delete]
  # With hosts and Kueue. Without hosts, `list` is optional, and tells why Kueue holds a pod back.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, patch]
  # With route. Without one, not even `list` is needed.
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes]
    verbs: [get, list, watch, create, patch, delete]
  # With monitoring.podMonitor and monitoring.alerts, likewise.
  - apiGroups: [monitoring.coreos.com]
    resources: [podmonitors, prometheusrules]
    verbs: [get, list, watch, create, patch, delete]

  # The rollout labels pods with their role, and cuts short the grace period of those that are drained.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch, delete]
  # Ray's dashboard, the checks and the drain. Kubernetes asks for `create` too from 1.35.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]

  # Optional: the rollout's own events, which rollout.failsafe needs; a crashed container's log, and `rayservice logs`.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
