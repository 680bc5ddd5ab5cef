apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml]

# Put the name of the image that you built and pushed in newName.
images:
  - {name: weir, newName: weir, newTag: latest}

configMapGenerator:
  - name: weir-policy
    files: [policy.yaml]
    options:
      disableNameSuffixHash: true # Weir reloads in place, so a change needs no new pods
