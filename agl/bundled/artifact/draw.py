"""The child process that draws one chart: JSON on standard input, SVG on standard output."""

import faulthandler
import json
import sys

if __name__ == "__main__":
    import vl_convert

    faulthandler.dump_traceback_later(float(sys.argv[1]), exit=True)  # should the host be gone
    job = json.load(sys.stdin)
    try:
        svg = vl_convert.vegalite_to_svg(job["spec"], config=job["config"], allowed_base_urls=[])
    except ValueError as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(svg.encode(errors="replace"))
