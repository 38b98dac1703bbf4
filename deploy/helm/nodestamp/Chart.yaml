apiVersion: v2
name: nodestamp
description: Keeps the taints and labels of nodes, and the metadata of Secrets, as a policy says
type: application
version: 0.1.0
appVersion: "0.1.0"
# ValidatingAdmissionPolicy and matchConditions are generally available from 1.30.
kubeVersion: ">=1.30.0-0"
