// The replay: play, step and scrub. It keeps the run's rhythm, but no event flashes by or drags.

const SHORTEST_BEAT_MS = 220;
const LONGEST_BEAT_MS = 1100;

class Player {
  constructor(app) {
    Object.assign(this, { app, frame: null, scrub: byId("scrub") });
    byId("play").addEventListener("click", () => this.toggle());
    byId("back").addEventListener("click", () => app.go(app.position - 1));
    byId("forward").addEventListener("click", () => app.go(app.position + 1));
    this.scrub.addEventListener("input", () => app.go(this.scrub.valueAsNumber));
  }

  show(view) {
    this.view = view;
    this.scrub.max = view.last;
    this.pause();
  }

  toggle() {
    const { app, view } = this;
    if (this.frame !== null) return this.pause();
    if (app.position === view.last) app.seek(0);
    let [before, saved] = [performance.now(), 0];
    const beat = (position) => clamp(view.times[position + 1] - view.times[position], SHORTEST_BEAT_MS, LONGEST_BEAT_MS);
    const advance = (now) => {
      // A hidden tab gets no frames, and must not leap ahead when it is shown again.
      saved += clamp(now - before, 0, 250) * Number(byId("speed").value);
      before = now;
      let { position } = app;
      while (position < view.last && saved >= beat(position)) saved -= beat(position++);
      if (position !== app.position) app.seek(position);
      if (position === view.last) this.pause();
      else this.frame = requestAnimationFrame(advance);
    };
    this.frame = requestAnimationFrame(advance);
    this.drawButton();
  }

  pause() {
    cancelAnimationFrame(this.frame);
    this.frame = null;
    this.drawButton();
  }

  drawButton() {
    const playing = this.frame !== null;
    const label = playing ? "Pause" : this.app.position === this.view.last ? "Replay" : "Play";
    if (byId("play").textContent !== label) fill(byId("play"), icon(playing ? "pause" : "play"), label);
  }

  seek(position) {
    const { view, scrub } = this;
    const words = `${grouped(position + 1)} / ${grouped(view.last + 1)}`;
    scrub.value = position;
    scrub.ariaValueText = `Event ${words}: ${describe(view.entries[position]).title}`;
    scrub.style.setProperty("--played", percent(view.last ? position / view.last : 1));
    byId("position").textContent = words;
    this.drawButton();
  }
}
