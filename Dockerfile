# Any image with Python 3.11 or later and its venv module will do.
ARG BASE_IMAGE=python:3.13-slim

FROM $BASE_IMAGE AS build
# For a build with no network: PIP_NO_INDEX=1, and a mounted folder of wheels as PIP_FIND_LINKS.
ARG PIP_NO_INDEX=0
ARG PIP_FIND_LINKS
WORKDIR /source
RUN python3 -m venv /tools && /tools/bin/pip install --no-cache-dir uv
COPY pyproject.toml uv.lock README.md LICENSE ./
RUN /tools/bin/uv export --frozen --no-dev --no-emit-project --quiet --output-file locked.txt \
    && python3 -m venv --without-pip /opt/tokenweir \
    && /tools/bin/pip --python /opt/tokenweir install --no-cache-dir --requirement locked.txt
COPY policies policies
COPY proxy proxy
RUN /tools/bin/pip --python /opt/tokenweir install --no-cache-dir --no-deps . \
    && install -d -o 10001 -g 10001 -m 700 /data

FROM $BASE_IMAGE
COPY --from=build /opt/tokenweir /opt/tokenweir
COPY --from=build --chown=10001:10001 /data /data
ENV PATH=/opt/tokenweir/bin:$PATH
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=10s --start-period=20s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080, timeout=5); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["tokenweir"]
CMD ["serve", "--host", "0.0.0.0"]
