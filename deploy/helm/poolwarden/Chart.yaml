apiVersion: v2
name: poolwarden
description: Drains, pairs and rolls the EC2 instances of Cluster API machine pools on AWS
type: application
version: 0.2.0
appVersion: 0.2.0
# "-0" admits versions with a suffix, such as EKS's v1.27.16-eks-a737599.
kubeVersion: ">=1.27.0-0"
keywords: [cluster-api, aws, drain, autoscaling, spot, node-termination]
maintainers:
  - name: The poolwarden project
annotations:
  licenses: Apache-2.0
  artifacthub.io/license: Apache-2.0
  artifacthub.io/operator: "true"
  artifacthub.io/crds: |
    - kind: PoolPolicy
      version: v1alpha1
      name: poolpolicies.poolwarden.dev
      displayName: PoolPolicy
      description: Selects pools, and says how their instances are drained, rolled and repaired.
    - kind: Retirement
      version: v1alpha1
      name: retirements.poolwarden.dev
      displayName: Retirement
      description: The departure of one instance, from its cause to its outcome.
