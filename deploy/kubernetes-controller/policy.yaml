# A labelled workload is made suspended, and only the controller lets it go or suspends it again.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sliceq-suspend}
spec:
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: sliceq/project, operator: Exists}]
    resourceRules:
      - {apiGroups: [batch], resources: [jobs], apiVersions: ["*"], operations: [CREATE, UPDATE]}
      - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], apiVersions: ["*"], operations: [CREATE, UPDATE]}
      - {apiGroups: [kubeflow.org], resources: [pytorchjobs], apiVersions: ["*"], operations: [CREATE, UPDATE]}
      - {apiGroups: [ray.io], resources: [rayjobs], apiVersions: ["*"], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:sliceq-controller:controller'
  variables:
    - name: suspended # the object, and then what it was
      expression: >-
        [object, oldObject].map(each, each != null &&
          (request.kind.kind == 'PyTorchJob' ? each.?spec.?runPolicy.?suspend : each.?spec.?suspend).orValue(false))
    - name: wasLetGo
      expression: oldObject != null && !variables.suspended[1] && 'sliceq/project' in oldObject.metadata.?labels.orValue({})
    - name: makesGatedPods # as the Job of a JobSet does
      expression: >-
        request.kind.kind == 'Job' &&
          object.spec.template.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sliceq/grant')
    - name: isPartOfAnother # whose controller suspends it with the whole
      expression: >-
        object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind in ['JobSet', 'PyTorchJob', 'RayJob'])
  validations:
    - expression: variables.suspended[0] || variables.wasLetGo || variables.makesGatedPods
      message: >-
        a workload with the label sliceq/project must have suspend: true, and sliceq lets it go when its turn comes
    - expression: "!(variables.wasLetGo && variables.suspended[0]) || variables.isPartOfAnother"
      message: >-
        sliceq has started this workload, and suspend: true, as in a manifest that is applied again, would restart its pods;
        leave that field as it is, or delete the workload to stop it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sliceq-suspend}
spec: {policyName: sliceq-suspend, validationActions: [Deny]}
---
# The same for pods, which have a gate instead.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sliceq-gate}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], resources: [pods], apiVersions: [v1], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:sliceq-controller:controller'
  variables:
    - name: gated # the pod, and then what it was
      expression: >-
        [object, oldObject].map(each,
          each != null && each.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sliceq/grant'))
  validations:
    - expression: variables.gated[0] || (oldObject != null && !variables.gated[1])
      message: >-
        a pod with a sliceq label must have schedulingGates: [{name: sliceq/grant}], which sliceq removes when its turn comes
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sliceq-gate-plain-pods}
spec:
  policyName: sliceq-gate
  validationActions: [Deny]
  matchResources:
    objectSelector:
      matchExpressions: [{key: sliceq/project, operator: Exists}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sliceq-gate-workloads-pods}
spec:
  policyName: sliceq-gate
  validationActions: [Deny]
  matchResources:
    objectSelector:
      matchExpressions: [{key: sliceq/workload, operator: Exists}]
