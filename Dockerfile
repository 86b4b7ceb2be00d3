# The image of a server or a worker. Untested: it has never been built. See docs/cluster.md.
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY agl agl
RUN python -m venv /opt/agl \
 && /opt/agl/bin/pip install --no-cache-dir --constraint constraints.txt '.[cluster,mcp,otel,server]'

FROM python:3.13-slim
RUN useradd --create-home --uid 1000 agl \
 && install -d -o agl -g agl -m 700 /data /home/agl/.cache
COPY --from=build /opt/agl /opt/agl
ENV PATH=/opt/agl/bin:$PATH AGL_HOME=/data AGL_HOST=0.0.0.0
USER agl
WORKDIR /home/agl
VOLUME /data
EXPOSE 8420
ENTRYPOINT ["agl"]
CMD ["serve"]
