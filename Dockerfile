# See docs/deployment.md.
FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[serve,llm]' \
    && useradd --create-home --uid 1000 probeline \
    && install --directory --owner probeline /data

USER probeline
WORKDIR /data
ENV HF_HOME=/data/huggingface PROBELINE_CACHE=/data/cache PROBELINE_SERVE_HOST=0.0.0.0 PROBELINE_SERVE_PORT=8000
EXPOSE 8000
HEALTHCHECK --start-period=10m CMD ["python", "-c", "import os, urllib.request as web; web.urlopen('http://127.0.0.1:' + os.environ['PROBELINE_SERVE_PORT'] + '/health')"]
# The server is the container's first process, so SIGHUP and SIGTERM reach it.
ENTRYPOINT ["probeline", "serve"]
