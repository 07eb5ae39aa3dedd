# What every folder shares. Put the image that you pushed here.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: evenvoice
images:
  - name: evenvoice
    # A name that cannot resolve. A bare `evenvoice` would be asked of a public registry.
    newName: registry.invalid/evenvoice
    newTag: 0.1.0
