// Keeps a page current: it fetches the page again and changes only what differs, so focus and scrolling stay put.
(() => {
  "use strict";

  const EVERY_MS = 3000;
  const PATIENCE_MS = 15000;
  const LOAD_SHARE = 0.1; // a slow page is fetched less often, so that it takes at most this share of the time
  const pause = document.getElementById("pause");
  const notice = document.getElementById("notice");
  let paused = false;
  let showsContent = !document.getElementById("problem");

  const MORPHING = {
    morphStyle: "innerHTML",
    callbacks: {
      beforeNodeMorphed(old, fresh) {
        if (old instanceof HTMLCanvasElement) {
          old.dataset.chart = fresh.dataset.chart;
          old.setAttribute("aria-label", fresh.getAttribute("aria-label"));
          return false;
        }
        return !(old instanceof HTMLFormElement && old.id === fresh.id); // it may hold what the user is typing
      },
      beforeAttributeUpdated: (name) => name !== "open",
    },
  };

  function say(text) {
    if (notice.textContent !== text) notice.textContent = text; // or a screen reader would say it again
  }

  function sayStale(cause) {
    say(`${cause} This page is as it was at ${document.querySelector("#updated time").textContent}, and keeps trying.`);
  }

  async function refresh() {
    let response, fresh;
    try {
      response = await fetch(location.href, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(PATIENCE_MS) });
      fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    } catch {
      return sayStale("The service does not answer.");
    }
    if (paused) return;
    if (!fresh.getElementById("notice")) return sayStale("The service does not answer."); // a proxy answered for it
    if (response.status >= 500 && showsContent) {
      return sayStale(response.status === 503 ? "The database does not answer." : "The service has a fault.");
    }
    if (response.status === 401 || fresh.body.dataset.version !== document.body.dataset.version) return location.reload();
    say(fresh.getElementById("notice").textContent);
    if (document.getSelection().type === "Range") return; // the user is about to copy something
    for (const id of ["main", "updated"]) {
      Idiomorph.morph(document.getElementById(id), [...fresh.getElementById(id).childNodes], MORPHING);
    }
    document.title = fresh.title;
    showsContent = response.ok;
    document.dispatchEvent(new Event("refreshed"));
  }

  async function keepCurrent() {
    const began = performance.now();
    try {
      if (!paused && !document.hidden) await refresh();
    } finally {
      const rest = notice.textContent ? 0 : (performance.now() - began) / LOAD_SHARE;
      setTimeout(keepCurrent, Math.max(EVERY_MS, rest));
    }
  }

  pause.hidden = false;
  pause.addEventListener("click", () => {
    paused = !paused;
    pause.textContent = paused ? "Resume" : "Pause";
  });
  setTimeout(keepCurrent, EVERY_MS);
})();
