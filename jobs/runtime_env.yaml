# For `ray job submit --runtime-env jobs/runtime_env.yaml`, from the checkout's top folder.
working_dir: .
# The working directory alone would not make the package importable.
py_modules: [platform/evenvoice]
excludes: [docs/, tests/]
# The upload has no git history, and is not the code of the cluster's image.
env_vars: {EVENVOICE_COMMIT: unknown}
