# Has the Pulumi Kubernetes Operator deploy each commit of a branch. NOT RUN: it follows that operator's documentation.
#
# Its ServiceAccount needs ../deployer-role.yaml, and the ClusterRole system:auth-delegator that the operator asks for.
# The project's requirements.txt must list this package.
apiVersion: pulumi.com/v1
kind: Stack
metadata:
  name: shop-prod
  namespace: shop
spec:
  serviceAccountName: pulumi
  stack: acme/rayservice/prod
  projectRepo: https://git.example.com/acme/shop
  branch: main
  envRefs:
    PULUMI_ACCESS_TOKEN:
      type: Secret
      secret: {name: pulumi-access-token, key: token}
  # Each resync corrects drift, and replaces a generation that is due for recovery.
  refresh: true
  continueResyncOnCommitMatch: true
  resyncFrequencySeconds: 300
  # The operator tries a failed update again, and each try gives a bad release its canary's or its bake's traffic.
  maxUpdateFailures: 1
