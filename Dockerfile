ARG PYTHON_IMAGE=docker.io/library/python:3.14-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
RUN python3 -m venv /opt/vsensor
COPY . /source
ENV PATH=/opt/vsensor/bin:$PATH PIP_NO_CACHE_DIR=1
RUN pip install /source
# The two runtimes share a folder, so one must go first. CUDA comes in NVIDIA's wheels, and the driver from the host.
ARG DEVICE=cpu
RUN if [ "$DEVICE" = cuda ]; then \
        pip install '/source[cuda]' \
        && pip uninstall -y onnxruntime \
        && pip install --force-reinstall --no-deps onnxruntime-gpu; \
    fi

FROM ${PYTHON_IMAGE}
# With its own redis-server, the image also runs alone.
RUN apt-get update \
    && apt-get install -y --no-install-recommends redis-server \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home vsensor \
    && install -d -o vsensor -m 700 /data /tokens
COPY --from=build /opt/vsensor /opt/vsensor
ENV PATH=/opt/vsensor/bin:/usr/local/bin:/usr/bin:/bin \
    VSENSOR_HOST=0.0.0.0 \
    VSENSOR_DATA=/data \
    VSENSOR_TOKEN_DIR=/tokens
USER 10001
# Compiles the engine for this processor. On another kind, the first start does that again.
RUN python -c "import vsensor.settings; vsensor.load(vsensor.settings.SHIPPED_MODELS / 'six-dof')" \
    && python -c "from vsensor.storage import summaries; summaries.warm_up()"
VOLUME ["/data", "/tokens"]
EXPOSE 8000
ENTRYPOINT ["vsensor"]
CMD ["serve"]
