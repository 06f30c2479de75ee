// Some browsers keep a page for Back despite `no-store`, and its reader may have signed out since.
addEventListener("pagehide", (event) => event.persisted && document.documentElement.replaceChildren());
addEventListener("pageshow", (event) => event.persisted && location.reload());
