# docker build -t cpal .
# docker run --rm -v "$PWD:/job" --user "$(id -u):$(id -g)" cpal [key=value ...]
# Add --gpus all to use a GPU: PyPI's torch brings its own CUDA libraries, and runs on the CPU without one.
FROM python:3.15-slim

COPY pyproject.toml README.md /opt/cpal/
COPY configs /opt/cpal/configs
COPY cpal /opt/cpal/cpal
RUN pip install --no-cache-dir /opt/cpal

# Any user id can write to these, and has a name, which torch asks for.
ENV HOME=/tmp USER=cpal XDG_CACHE_HOME=/job/outputs/.cache XDG_DATA_HOME=/job/outputs/.data
WORKDIR /job
ENTRYPOINT ["python", "-m", "cpal.train"]
