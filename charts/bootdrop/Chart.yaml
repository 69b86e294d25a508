apiVersion: v2
name: bootdrop
description: Keeps Cluster API's bootstrap data out of user-data, and erases it once the node has joined
type: application
version: 0.1.0
appVersion: 0.1.0
# A webhook's matchConditions, and a preStop hook that sleeps.
kubeVersion: '>=1.30.0-0'
keywords: [cluster-api, bootstrap, cloud-init, ignition]
