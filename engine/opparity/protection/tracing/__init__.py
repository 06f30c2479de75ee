"""Makes a layer with ptrace, for machines that allow no mounts, such as a Docker container.

A seccomp filter stops each system call that names a file, and a tracer points it at the layer.
"""
