# One framework's ROCm stack. torch's wheels bring the ROCm libraries; JAX's stack names a base image that has them.
ARG BASE_IMAGE=debian:trixie-slim

FROM ${BASE_IMAGE} AS system
ARG SYSTEM
COPY system.sh /tmp/
RUN sh /tmp/system.sh ${SYSTEM}

# Only this stage sees the user's mirror settings. flopgrid finds it by its label and deletes it after the build.
FROM system AS install
ARG STAGE
LABEL flopgrid.install-stage=${STAGE}
ARG PYTHON
ARG TORCH_BUILD
COPY build /build
RUN sh /build/stack.sh "${PYTHON}" "${TORCH_BUILD}"

FROM system
COPY --from=install /opt/stack /opt/stack
ENV PATH=/opt/stack/bin:${PATH}
